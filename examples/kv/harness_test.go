//go:build unix

package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const patience = time.Minute

// A program runs kv with some flags and environment variables.
type program struct {
	path       string
	flags, env []string
}

func (p program) with(flags ...string) program {
	p.flags = append(append([]string{}, p.flags...), flags...)
	return p
}

func (p program) withToken(token string) program {
	p.env = []string{tokenVariable + "=" + token}
	return p
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// await returns the last group of the first match of pattern, once there is one.
func (o *output) await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	require.Eventually(t, func() bool { return re.MatchString(o.String()) }, patience, time.Millisecond, "no %q in %s", pattern, o)
	match := re.FindStringSubmatch(o.String())
	return match[len(match)-1]
}

type process struct {
	*exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr *output
	wait           func() error
}

func (p program) start(t *testing.T, command string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	cmd := exec.CommandContext(ctx, p.path, append(append([]string{command}, p.flags...), args...)...)
	started := &process{Cmd: cmd, stdout: new(output), stderr: new(output), wait: sync.OnceValue(cmd.Wait)}
	cmd.Env = append(append(os.Environ(), tokenVariable+"="), p.env...)
	cmd.Stdout, cmd.Stderr = started.stdout, started.stderr
	var err error
	started.stdin, err = cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = started.wait()
	})
	return started
}

// finish gives the process its input, and waits for it to end.
func (p *process) finish(input string) error {
	_, _ = io.Copy(p.stdin, strings.NewReader(input)) // it may not read it all
	_ = p.stdin.Close()
	return p.wait()
}

// feed runs a command that must succeed, and returns what it printed.
func (p program) feed(t *testing.T, input, command string, args ...string) string {
	t.Helper()
	started := p.start(t, command, args...)
	require.NoError(t, started.finish(input), "%s", started.stderr)
	return started.stdout.String()
}

func (p program) run(t *testing.T, command string, args ...string) string {
	t.Helper()
	return p.feed(t, "", command, args...)
}

// fail runs a command that must fail, and returns its complaint.
func (p program) fail(t *testing.T, command string, args ...string) string {
	t.Helper()
	started := p.start(t, command, args...)
	require.Error(t, started.finish(""), "%s", started.stdout)
	require.Positive(t, started.ProcessState.ExitCode(), "it was killed")
	return started.stderr.String()
}

func (p program) serve(t *testing.T, dir, address string, flags ...string) (server *process, listening string) {
	t.Helper()
	server = p.with(flags...).start(t, "serve", "-dir", dir, "-address", address)
	return server, server.stdout.await(t, `listening on (\S+)\n`)
}
