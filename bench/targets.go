package main

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ringrpc/ringrpc/bench/internal/report"
	"github.com/ringrpc/ringrpc/bench/internal/targets"
	"github.com/ringrpc/ringrpc/bench/internal/workload"
)

func (cmd *command) targets(ctx context.Context) error {
	s := newSession(cmd, 5, 400*time.Millisecond, 100*time.Millisecond)
	var devices names
	cmd.flags.Var(&devices, "devices", "judge these RDMA devices instead: a `list` such as rxe=192.0.2.1,siw=198.51.100.1")
	only := cmd.flags.String("only", "", "judge only the targets whose names match this `regexp`")
	list := cmd.flags.Bool("list", false, "list the targets and measure nothing")
	verbose := cmd.flags.Bool("v", false, "also print every figure of every case")
	if err := cmd.parse(); err != nil {
		return err
	}
	chosen, err := chooseTargets(devices, *only)
	if err != nil {
		return err
	}
	if *list {
		return targets.List(cmd.stdout, chosen)
	}

	var cases []workload.Case
	for _, t := range chosen {
		cases = append(cases, t.Cases()...)
	}
	if err := s.measure(ctx, cases); err != nil {
		return err
	}
	for _, t := range chosen {
		s.record.Targets = append(s.record.Targets, t.Judge(s.record.Results))
	}
	var tables []report.Table
	if *verbose {
		tables = report.Tables(s.record.Results)
	}
	return s.finish(ctx, append(tables, targets.Table(s.record.Targets)), nil)
}

func chooseTargets(devices names, only string) ([]targets.Target, error) {
	filter, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	var all []targets.Target
	for _, device := range devices {
		name, address, _ := strings.Cut(device, "=")
		if _, err := netip.ParseAddr(address); err != nil {
			return nil, fmt.Errorf("-devices: %q is not a name, \"=\" and an IP address", device)
		}
		all = append(all, targets.Device(name, address)...)
	}
	if devices == nil {
		all = targets.Host()
	}
	all = slices.DeleteFunc(all, func(t targets.Target) bool { return !filter.MatchString(t.Name) })
	if len(all) == 0 {
		return nil, fmt.Errorf("no target matches %q: see \"bench targets -list\"", only)
	}
	return all, nil
}
