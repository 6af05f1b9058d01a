package shm

import (
	"testing"

	"github.com/ringrpc/ringrpc/transport/internal/verbstest"
)

func TestConformance(t *testing.T) { verbstest.Run(t, New(), "") }
