//go:build unix

package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// selfSigned returns the files of a certificate that is its own authority.
func selfSigned(t *testing.T, name string) (cert, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", certDER), write("PRIVATE KEY", keyDER)
}

func testTLS(t *testing.T, kv program) {
	serverCert, serverKey := selfSigned(t, "server")
	memberCert, memberKey := selfSigned(t, "member")
	strangerCert, strangerKey := selfSigned(t, "stranger")
	dir := t.TempDir()
	require.Contains(t, kv.fail(t, "serve", "-dir", dir, "-address", anyPort, "-ca", memberCert), "needs -cert and -key")
	server, address := kv.serve(t, dir, anyPort, "-v", "-cert", serverCert, "-key", serverKey, "-ca", memberCert)
	kv = kv.with("-address", address)

	for _, flags := range [][]string{
		nil,
		{"-ca", serverCert},
		{"-ca", serverCert, "-cert", strangerCert, "-key", strangerKey},
		{"-ca", strangerCert, "-cert", memberCert, "-key", memberKey},
	} {
		require.Contains(t, kv.with(flags...).fail(t, "put", "refused", "v"), "Unavailable", "%q", flags)
	}
	require.Contains(t, kv.fail(t, "health", "-ca", serverKey), "no certificate")

	member := kv.with("-ca", serverCert, "-cert", memberCert, "-key", memberKey)
	member.run(t, "put", "k", "v")
	require.Equal(t, `"k" = "v"`+"\n", member.run(t, "list", ""))
	server.stderr.await(t, "method=kv.Put client=member code=OK")
}
