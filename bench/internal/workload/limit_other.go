//go:build !linux

package workload

import "errors"

func listenLimit(*End) (string, error) { return "", errors.ErrUnsupported }

func dialLimit(*End, string) (newCaller, error) { return nil, errors.ErrUnsupported }
