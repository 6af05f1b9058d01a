package codec

import "fmt"

// Raw is the codec named "raw", for messages that are already bytes. It encodes
// a []byte or a *[]byte, and decodes into a *[]byte, reusing its capacity.
var Raw Codec = raw{}

type raw struct{}

func (raw) Name() string { return "raw" }

func (raw) Append(buf []byte, v any) ([]byte, error) {
	switch v := v.(type) {
	case []byte:
		return append(buf, v...), nil
	case *[]byte:
		if v == nil {
			return buf, nil
		}
		return append(buf, *v...), nil
	}
	return buf, fmt.Errorf("codec: raw: cannot encode %T: want []byte or *[]byte", v)
}

func (raw) Unmarshal(data []byte, v any) error {
	p, ok := v.(*[]byte)
	if !ok || p == nil {
		return fmt.Errorf("codec: raw: cannot decode into %T: want a non-nil *[]byte", v)
	}
	*p = append((*p)[:0], data...)
	return nil
}
