package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// names is a flag that takes words with commas between them.
type names []string

func (n *names) String() string { return strings.Join(*n, ",") }

func (n *names) Set(s string) error {
	*n = strings.Split(s, ",")
	return nil
}

func (n *names) within(what string, known []string) error {
	for _, name := range *n {
		if !slices.Contains(known, name) {
			known = slices.Compact(slices.Sorted(slices.Values(known)))
			return fmt.Errorf("unknown %s %q: want one of %s", what, name, strings.Join(known, ", "))
		}
	}
	return nil
}

// numbers is a flag that takes whole numbers with commas between them.
type numbers []int

func (n *numbers) String() string { return strings.Trim(fmt.Sprint([]int(*n)), "[]") }

func (n *numbers) Set(s string) error { return n.parse(s, nil) }

func (n *numbers) parse(s string, units map[string]uint64) error {
	*n = nil
	for item := range strings.SplitSeq(s, ",") {
		digits := strings.TrimRightFunc(item, func(r rune) bool { return r < '0' || r > '9' })
		unit := uint64(1)
		if digits != item {
			unit = units[strings.ToLower(item[len(digits):])]
		}
		v, err := strconv.ParseUint(digits, 10, 31)
		if err != nil || unit == 0 || v*unit >= 1<<31 {
			return fmt.Errorf("%q is not a whole number in range", item)
		}
		*n = append(*n, int(v*unit))
	}
	return nil
}

// sizes is like numbers, with binary units.
type sizes struct{ numbers }

func (s *sizes) Set(text string) error {
	return s.parse(text, map[string]uint64{"b": 1, "k": 1 << 10, "kib": 1 << 10, "m": 1 << 20, "mib": 1 << 20})
}
