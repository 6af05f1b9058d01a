// Package remote runs programs on the rig's second guest. It has no
// authentication: the agent listens on a link that joins only the two guests.
//
// One TCP connection stands for one process, and carries JSON values: a
// [Command] and then [Input] one way, [Output] the other. The process is killed
// when the connection ends.
package remote

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Address is where the agent listens.
const Address = "203.0.113.130:7000"

// A Command is a program to start.
type Command struct {
	Args []string
	Env  []string // added to the agent's own
	Dir  string
}

// Input is something for a running process.
type Input struct {
	Stdin      []byte
	CloseStdin bool
	Signal     syscall.Signal
}

// Output is something from a process. The last one has Exited set.
type Output struct {
	Data   []byte // from standard output or standard error
	Exited bool
	Err    string // why it did not start or succeed
}

// Serve starts a process for each connection, until l fails.
func Serve(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			out := json.NewEncoder(conn)
			last := Output{Exited: true}
			if err := run(json.NewDecoder(conn), out); err != nil {
				last.Err = err.Error()
			}
			_ = out.Encode(last) // the test may have gone
		}()
	}
}

func run(in *json.Decoder, out *json.Encoder) error {
	var c Command
	if err := in.Decode(&c); err != nil {
		return err
	}
	if len(c.Args) == 0 {
		return exec.ErrNotFound
	}
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = append(os.Environ(), c.Env...), c.Dir, time.Second
	cmd.Stdout = outputWriter{out}
	cmd.Stderr = cmd.Stdout
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		// These fail only if the process has ended, which Wait reports.
		for {
			var i Input
			switch err := in.Decode(&i); {
			case err != nil:
				_ = cmd.Process.Kill()
				return
			case i.Signal != 0:
				_ = cmd.Process.Signal(i.Signal)
			case i.CloseStdin:
				_ = stdin.Close()
			default:
				_, _ = stdin.Write(i.Stdin)
			}
		}
	}()
	return cmd.Wait()
}

type outputWriter struct{ out *json.Encoder }

func (w outputWriter) Write(p []byte) (int, error) {
	return len(p), w.out.Encode(Output{Data: p})
}
