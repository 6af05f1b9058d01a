//go:build !rig

package transport_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/transport"
)

// The tests of cmd/ringrpc read and replay captures. These are about the file.

type captureLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *captureLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *captureLog) await(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return strings.Contains(l.text.String(), text)
	}, time.Minute, time.Millisecond, text)
}

// sendCaptured sends text over a new connection, both ends of which have cfg.
func sendCaptured(t *testing.T, cfg transport.Config, text string) *captureLog {
	t.Helper()
	log := new(captureLog)
	cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
	client, server := connect(t, listen(t, "iwarp", "127.0.0.1:0", cfg), "iwarp", cfg)
	_, err := io.WriteString(client, text)
	require.NoError(t, err)
	require.NoError(t, client.CloseWrite())
	got, err := io.ReadAll(server)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
	return log
}

func readCapture(t *testing.T, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	return data
}

func TestCaptureIsPrivateAndSharedByConnections(t *testing.T) {
	file := filepath.Join(t.TempDir(), "c.pcap")
	require.NoError(t, os.WriteFile(file, nil, 0o644)) // as touch leaves it
	if runtime.GOOS == "windows" {
		t.Skip("has no file modes")
	}
	t.Setenv("RINGRPC_CAPTURE", file)
	sendCaptured(t, transport.Config{}, "the first")
	sendCaptured(t, transport.Config{}, "the second")
	for _, text := range []string{"the first", "the second"} {
		assert.Equal(t, 1, bytes.Count(readCapture(t, file), []byte(text)), "one end records %q", text)
	}
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestCaptureStopsAtItsLimitOnAWholePacket(t *testing.T) {
	file := filepath.Join(t.TempDir(), "c.pcap")
	t.Setenv("RINGRPC_CAPTURE_LIMIT", "200KiB")
	sendCaptured(t, transport.Config{Capture: file}, strings.Repeat("x", 500<<10)).await(t, "limit of 204800 bytes")
	data := readCapture(t, file)
	assert.LessOrEqual(t, len(data), 200<<10)
	const fileHeader, packetHeader = 24, 16
	end := fileHeader
	for end < len(data) {
		end += packetHeader + int(binary.LittleEndian.Uint32(data[end+8:]))
	}
	assert.Equal(t, len(data), end)
}

func TestCaptureDestroysNothing(t *testing.T) {
	dir := t.TempDir()
	earlier, link := filepath.Join(dir, "c.pcap"), filepath.Join(dir, "link.pcap")
	require.NoError(t, os.WriteFile(earlier, []byte("earlier"), 0o600))
	sendCaptured(t, transport.Config{Capture: earlier}, "later").await(t, "c.1.pcap")
	assert.Contains(t, string(readCapture(t, filepath.Join(dir, "c.1.pcap"))), "later")

	if os.Symlink(earlier, link) == nil {
		sendCaptured(t, transport.Config{Capture: link}, "works").await(t, "symbolic link")
	}
	sendCaptured(t, transport.Config{Capture: dir}, "works").await(t, "not a regular file")
	sendCaptured(t, transport.Config{Capture: filepath.Join(dir, "missing", "c.pcap")}, "works").await(t, "cannot start")
	assert.Equal(t, "earlier", string(readCapture(t, earlier)))
}

func TestBadCaptureLimits(t *testing.T) {
	t.Setenv("RINGRPC_CAPTURE", filepath.Join(t.TempDir(), "c.pcap"))
	for _, limit := range []string{"lots", "0", "-1", "100", "1.5GiB", "99999999999GiB"} {
		t.Setenv("RINGRPC_CAPTURE_LIMIT", limit)
		_, err := transport.Listen("iwarp", "127.0.0.1:0")
		assert.ErrorContains(t, err, "RINGRPC_CAPTURE_LIMIT", limit)
	}
}
