package iwarp

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/ringrpc/ringrpc/transport/internal/verbstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	for name, cfg := range map[string]Config{
		"default":  {},
		"portable": {portable: true},
		"no CRC":   {NoCRC: true},
	} {
		t.Run(name, func(t *testing.T) { verbstest.Run(t, cfg.Provider(), "127.0.0.1:0") })
	}
}
