package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ringrpc/ringrpc/bench/internal/host"
	"github.com/ringrpc/ringrpc/bench/internal/measure"
	"github.com/ringrpc/ringrpc/bench/internal/report"
	"github.com/ringrpc/ringrpc/bench/internal/targets"
	"github.com/ringrpc/ringrpc/bench/internal/workload"
)

// A session is what "run" and "targets" share: the flags for timing and output,
// and the record of what was measured.
type session struct {
	*command
	runner                        measure.Runner
	jsonPath, markdownPath, plots string
	quiet                         bool
	record                        record
}

// A record is the content of the JSON file.
type record struct {
	Command []string          `json:"command"`
	Machine string            `json:"machine"`
	Started time.Time         `json:"started"`
	Results []*measure.Result `json:"results"`
	Targets []targets.Verdict `json:"targets,omitempty"`
}

// keepaliveCycle is just over the time from one keepalive of an idle connection
// to the next, with the default settings.
const keepaliveCycle = 21 * time.Second

func newSession(cmd *command, rounds int, duration, warmup time.Duration) *session {
	s := &session{command: cmd}
	f, r := cmd.flags, &s.runner
	r.Host = "127.0.0.1"
	f.IntVar(&r.Rounds, "rounds", rounds, "how often each case is measured; figures are medians")
	f.DurationVar(&r.Duration, "duration", duration, "how long a case is measured in each round")
	f.DurationVar(&r.Warmup, "warmup", warmup, "how long it runs before that")
	f.DurationVar(&r.IdleDuration, "idle-duration", keepaliveCycle, "how long a case without callers is measured, once")
	f.StringVar(&r.Profiles, "profile", "", "`folder` for CPU profiles of the client and the server")
	f.StringVar(&s.markdownPath, "markdown", "", "`file` for the tables in Markdown")
	f.StringVar(&s.jsonPath, "json", "", "`file` for the figures of every round")
	f.StringVar(&s.plots, "svg", "", "`folder` for plots")
	f.BoolVar(&s.quiet, "quiet", false, "show no progress")
	return s
}

// measure runs the cases, after checking all that could waste the run.
func (s *session) measure(ctx context.Context, cases []workload.Case) error {
	r := &s.runner
	if r.Rounds < 1 || r.Duration <= 0 || r.IdleDuration <= 0 || r.Warmup < 0 {
		return errors.New("-rounds, -duration and -idle-duration must be positive, and -warmup not negative")
	}
	for _, c := range cases {
		if err := c.Normal().Validate(); err != nil {
			return err
		}
	}
	for _, dir := range []string{r.Profiles, s.plots, filepath.Dir(s.jsonPath), filepath.Dir(s.markdownPath)} {
		if dir == "" {
			continue
		}
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	s.record = record{Command: append([]string{"bench", s.flags.Name()}, s.args...), Machine: host.Describe(), Started: time.Now()}
	fmt.Fprintf(s.stdout, "%s\n%s\n", s.record.Machine, s.method())
	if !s.quiet {
		p := &progress{out: s.stderr, terminal: isTerminal(s.stderr)}
		r.Progress = p.show
		defer p.clear()
	}
	s.record.Results = r.Run(ctx, cases)
	return nil
}

func (s *session) method() string {
	return fmt.Sprintf("medians of %d rounds of %v", s.runner.Rounds, s.runner.Duration)
}

// finish prints the tables, writes the files, and fails if the run did not end
// well.
func (s *session) finish(ctx context.Context, tables []report.Table, sweeps []report.Axis) error {
	errs := []error{context.Cause(ctx), report.Text(s.stdout, tables)}
	if s.markdownPath != "" {
		intro := fmt.Sprintf("`%s` on %s: %s.\n", strings.Join(s.record.Command, " "), s.record.Machine, s.method())
		errs = append(errs, os.WriteFile(s.markdownPath, []byte(intro+report.Markdown(tables)), 0o666))
	}
	if s.jsonPath != "" {
		data, err := json.MarshalIndent(s.record, "", "  ")
		if err == nil {
			err = os.WriteFile(s.jsonPath, append(data, '\n'), 0o666)
		}
		errs = append(errs, err)
	}
	if s.plots != "" {
		errs = append(errs, report.Plots(s.plots, s.record.Results, sweeps), targets.Plot(s.plots, s.record.Targets))
	}
	for _, r := range s.record.Results {
		if r.Failed != "" {
			errs = append(errs, fmt.Errorf("%v failed: %q", r.Case, r.Failed))
		}
	}
	return errors.Join(errs...)
}

// progress shows each step: on one line of a terminal, or else a line each.
type progress struct {
	out      io.Writer
	terminal bool
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

func (p *progress) show(step, steps int, c workload.Case) {
	p.clear()
	fmt.Fprintf(p.out, "[%d/%d] %v", step, steps, c)
	if !p.terminal {
		fmt.Fprintln(p.out)
	}
}

func (p *progress) clear() {
	if p.terminal {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
