package main

import (
	"encoding/json"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/cmd/ringrpc/internal/doctor"
	"github.com/ringrpc/ringrpc/internal/testnet"
)

// closedPort returns an address that refuses connections. It is that of a
// connection's client, so no other program can take it during the test.
func closedPort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

func doctorReport(t *testing.T, o outcome) (r doctor.Report) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &r), o.stderr)
	for _, p := range r.Problems {
		assert.NotEmpty(t, p.Fix, p.Cause)
	}
	return r
}

func doctorProblem(t *testing.T, r doctor.Report, check string) doctor.Problem {
	t.Helper()
	for _, p := range r.Problems {
		if p.Check == check {
			return p
		}
	}
	require.Failf(t, "a problem is missing", "no %q in %+v", check, r.Problems)
	return doctor.Problem{}
}

func TestDoctorTriesEachNetwork(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		o := cli(t, "doctor", "--json", startDemo(t, n, "").address)
		o.ok(t)
		r := doctorReport(t, o)
		assert.True(t, *r.Reachable)
		require.Len(t, r.Probes, 4)
		for _, p := range r.Probes {
			assert.Positive(t, p.Seconds)
			if p.Network == n.Network || p.Network == "auto" {
				assert.True(t, p.OK, "%+v", p)
			} else if !testnet.InRig() {
				assert.NotEmpty(t, p.Error, "%+v", p)
			}
		}
	})
}

func TestDoctorExplainsFailures(t *testing.T) {
	testnet.HostOnly(t)
	o := cli(t, "doctor", closedPort(t))
	o.fails(t, "cannot be reached")
	assert.Regexp(t, `refused.*\n +Fix: start the server`, o.stdout)

	plain := startDemo(t, testnet.Network{Name: "plain", Network: "tcp", Host: "127.0.0.1"}, "")
	o = cli(t, "doctor", "--json", "--network", "iwarp", plain.address)
	o.fails(t, "cannot be reached")
	assert.Contains(t, doctorProblem(t, doctorReport(t, o), "address").Fix, "AllowPlain")

	cli(t, "doctor", "--network", "shm", startDemo(t, testnet.IWARP, "").address).fails(t, "cannot be reached")
	cli(t, "doctor").ok(t)

	t.Setenv("RINGRPC_RETRIES", "many")
	o = cli(t, "doctor", "--json", "--strict")
	o.fails(t, "problems found")
	assert.Contains(t, doctorProblem(t, doctorReport(t, o), "settings").Cause, "RINGRPC_RETRIES")
}
