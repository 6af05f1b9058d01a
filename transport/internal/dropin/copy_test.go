package dropin

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

type writerFunc func(p []byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestReadFromEverySource(t *testing.T) {
	content := randomBytes(6, testnet.Scale(3<<20, 300<<10)+7)
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, content, 0o600))
	open := func(t *testing.T) *os.File {
		file, err := os.Open(name)
		require.NoError(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	feed := func(w io.WriteCloser, r io.Reader) io.Reader {
		go func() {
			_, _ = w.Write(content) // the reader compares
			_ = w.Close()
		}()
		return r
	}
	sources := map[string]func(t *testing.T) io.Reader{
		"bytes":         func(*testing.T) io.Reader { return bytes.NewReader(content) },
		"data with EOF": func(*testing.T) io.Reader { return iotest.DataErrReader(bytes.NewReader(content)) },
		"file":          func(t *testing.T) io.Reader { return open(t) },
		"section":       func(t *testing.T) io.Reader { return io.NewSectionReader(open(t), 0, int64(len(content))) },
		"socket":        func(t *testing.T) io.Reader { return feed(tcpPair(t)) },
		"conn":          func(t *testing.T) io.Reader { return feed(pair(t, testnet.All()[0])) },
	}
	withTCP(t, func(t *testing.T, a, b tcpConn) {
		for name, source := range sources {
			t.Run(name, func(t *testing.T) {
				r := source(t)
				var head, rest int64
				copying := start(func() (err error) {
					if head, err = io.CopyN(a, r, 100001); err == nil {
						rest, err = a.ReadFrom(r)
					}
					return err
				})
				got := make([]byte, len(content))
				_, err := io.ReadFull(b, got)
				require.NoError(t, err)
				require.True(t, bytes.Equal(content, got))
				require.NoError(t, await(t, copying))
				require.EqualValues(t, 100001, head)
				require.EqualValues(t, len(content), head+rest)
			})
		}
	})
}

func TestASourceThatBlocksHoldsUpNothing(t *testing.T) {
	burst := strings.Repeat("b", 64<<10)
	for name, source := range map[string]func(t *testing.T) (io.WriteCloser, io.Reader){
		"io.Pipe": func(*testing.T) (io.WriteCloser, io.Reader) {
			r, w := io.Pipe()
			return w, r
		},
		"socket": func(t *testing.T) (io.WriteCloser, io.Reader) { return tcpPair(t) },
		"conn":   func(t *testing.T) (io.WriteCloser, io.Reader) { return pair(t, testnet.All()[0]) },
	} {
		t.Run(name, func(t *testing.T) {
			withTCP(t, func(t *testing.T, a, b tcpConn) {
				w, r := source(t)
				defer w.Close()
				blocked(t, func() error {
					_, err := a.ReadFrom(r)
					return err
				})
				send(t, w, burst)
				expect(t, b, burst)
				require.NoError(t, await(t, start(func() error {
					_, err := io.WriteString(a, "between")
					return err
				})))
				expect(t, b, "between")
				require.NoError(t, a.SetLinger(0))
				require.NoError(t, a.Close())
				require.ErrorIs(t, await(t, start(readByte(b))), syscall.ECONNRESET)
			})
		})
	}
}

func TestFindingTheEndOfASourceNeedsNoRoom(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, _ := pairWith(t, n, transport.Config{RingSize: smallRing})
		copyAll := func(size int) error {
			return await(t, start(func() error {
				_, err := a.ReadFrom(bytes.NewReader(make([]byte, size)))
				return err
			}))
		}
		require.NoError(t, copyAll(smallRing))
		require.NoError(t, a.CloseWrite())
		require.NoError(t, copyAll(0))
		require.ErrorIs(t, copyAll(1), syscall.EPIPE)
	})
}

func TestCopyReportsTheOtherSidesFailure(t *testing.T) {
	failure := errors.New("the disk is on fire")
	withTCP(t, func(t *testing.T, a, b tcpConn) {
		n, err := a.ReadFrom(io.MultiReader(strings.NewReader("abc"), iotest.ErrReader(failure)))
		checkError(t, err, "readfrom", failure)
		require.EqualValues(t, 3, n)
		expect(t, b, "abc")

		for _, result := range []error{failure, io.EOF, nil} {
			send(t, b, "x")
			_, err = a.WriteTo(writerFunc(func([]byte) (int, error) { return 0, result }))
			if result == nil {
				result = io.ErrShortWrite
			}
			require.ErrorIs(t, err, result)
		}
	})
}

func TestInPlace(t *testing.T) {
	failure := errors.New("no")
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pair(t, n)
		count, err := a.WriteInPlace(func(p []byte) (int, error) { return copy(p, "hello"), failure })
		require.Equal(t, 5, count)
		require.Equal(t, failure, err)
		count, err = b.ReadInPlace(func(p []byte) (int, error) {
			require.Equal(t, "hello", string(p))
			require.Equal(t, len(p), cap(p))
			return 2, nil
		})
		require.NoError(t, err)
		require.Equal(t, 2, count)

		for _, call := range []func(func([]byte) (int, error)) (int, error){a.WriteInPlace, b.ReadInPlace} {
			for _, wrong := range []int{-1, 1 << 30} {
				count, err = call(func([]byte) (int, error) { return wrong, nil })
				require.ErrorContains(t, err, "returned a count")
				require.Zero(t, count)
			}
			require.Panics(t, func() { _, _ = call(func([]byte) (int, error) { panic("in f") }) })
		}
		send(t, a, "!")
		expect(t, b, "llo!")

		require.NoError(t, a.CloseWrite())
		_, err = b.ReadInPlace(nil)
		require.Equal(t, io.EOF, err)
		_, err = a.WriteInPlace(nil)
		require.ErrorIs(t, err, syscall.EPIPE)
	})
}
