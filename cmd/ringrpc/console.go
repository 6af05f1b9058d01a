package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ringrpc/ringrpc/cmd/ringrpc/internal/payload"
)

var errInterrupted = errors.New("interrupted")

// argCount accepts least to most arguments, and otherwise shows the usage line.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments (%d); usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}

// readInput passes the named file, or standard input for "-", to read. An
// interrupt ends it even while it waits for a pipe or a terminal.
func readInput(cmd *cobra.Command, name string, read func(io.Reader) error) error {
	in := cmd.InOrStdin()
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		in = f
	}
	pipe, feed := io.Pipe()
	defer pipe.Close()
	defer context.AfterFunc(cmd.Context(), func() { feed.CloseWithError(errInterrupted) })()
	go func() { // may outlive the call, but only until the process exits
		_, err := io.Copy(feed, in)
		feed.CloseWithError(err)
	}()
	err := read(pipe)
	switch {
	case cmd.Context().Err() != nil:
		return errInterrupted
	case err == nil:
		return nil
	case name == "-":
		return fmt.Errorf("standard input: %w", err)
	}
	return fmt.Errorf("%q: %w", name, err)
}

func printWarning(cmd *cobra.Command, message string) {
	fmt.Fprintln(cmd.ErrOrStderr(), "ringrpc: warning:", message)
}

// printJSON prints v and a newline, on one line if indent is empty.
func printJSON(w io.Writer, v any, indent string) error {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := w.Write(payload.Escape(b.Bytes()))
	return err
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
