package codec_test

import (
	"fmt"
	"log"

	"github.com/ringrpc/ringrpc/codec"
)

func Example() {
	type Point struct{ X, Y int }

	data, err := codec.MessagePack.Append(nil, Point{3, 4})
	if err != nil {
		log.Fatal(err)
	}
	var p Point
	if err := codec.MessagePack.Unmarshal(data, &p); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("% x\n%+v\n", data, p)
	// Output:
	// 82 a1 58 03 a1 59 04
	// {X:3 Y:4}
}
