package source

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A probe keeps the reader that io.Copy hands to a ReadFrom.
type probe struct {
	io.Writer
	got io.Reader
}

func (p *probe) ReadFrom(r io.Reader) (int64, error) {
	p.got = r
	return 0, nil
}

func TestReady(t *testing.T) {
	file, err := os.Open("source.go")
	require.NoError(t, err)
	defer file.Close()
	var copied probe
	_, err = io.Copy(&copied, file)
	require.NoError(t, err)

	size, err := file.Seek(-5, io.SeekEnd)
	require.NoError(t, err)
	for _, r := range []io.Reader{
		bytes.NewBufferString("12345"), bytes.NewReader([]byte("12345")), strings.NewReader("12345"), file, copied.got,
		io.LimitReader(file, 100), io.LimitReader(strings.NewReader("123456"), 5),
		io.NewSectionReader(file, 1, 5), io.NewSectionReader(file, size, 100),
	} {
		assert.True(t, Of(r).Ready(4, 1), "%T", r)
		assert.False(t, Of(r).Ready(5, 1), "%T at its end", r)
	}
	for _, r := range []io.Reader{
		bufio.NewReader(file), struct{ *os.File }{file}, io.LimitReader(io.TeeReader(file, io.Discard), 1), (*os.File)(nil),
		io.NewSectionReader(struct{ io.ReaderAt }{file}, 0, 5),
	} {
		assert.False(t, Of(r).Ready(0, worthAsking), "%T", r)
	}
}

func TestAPipeIsReadyOnlyWithData(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	defer w.Close()
	pipe := Of(r)
	assert.False(t, pipe.Ready(0, worthAsking))
	_, err = w.WriteString("x")
	require.NoError(t, err)
	assert.Equal(t, runtime.GOOS == "linux", pipe.Ready(0, worthAsking))
	assert.False(t, pipe.Ready(0, 1))
}
