package shm

import "github.com/ringrpc/ringrpc/transport/verbs"

// gather fills dst from the start of list.
func gather(dst []byte, list []verbs.SGE) {
	for i := range list {
		dst = dst[copy(dst, list[i].Buf):]
	}
}

// scatter stores src at the start of list.
func scatter(list []verbs.SGE, src []byte) {
	for i := range list {
		src = src[copy(list[i].Buf, src):]
	}
}

// trim removes the first n bytes from list, in place.
func trim(list []verbs.SGE, n int) {
	for i := range list {
		skip := min(n, len(list[i].Buf))
		list[i].Buf, n = list[i].Buf[skip:], n-skip
	}
}
