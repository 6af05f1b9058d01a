package grpcbridge

import (
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/ringrpc/ringrpc/rpc"
)

func grpcPeer(p rpc.Peer) *peer.Peer {
	converted := &peer.Peer{Addr: p.Addr, LocalAddr: p.LocalAddr, AuthInfo: insecureInfo}
	if p.TLS != nil {
		info := secureInfo
		info.State = *p.TLS
		// A SPIFFE certificate has exactly one URI.
		if chain := p.TLS.PeerCertificates; len(chain) > 0 && len(chain[0].URIs) == 1 {
			if id := chain[0].URIs[0]; id.Scheme == "spiffe" && id.Host != "" && id.Path != "" {
				info.SPIFFEID = id
			}
		}
		converted.AuthInfo = info
	}
	return converted
}

var (
	secureInfo   = credentials.TLSInfo{CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}
	insecureInfo = plainInfo{credentials.CommonAuthInfo{SecurityLevel: credentials.NoSecurity}}
)

// plainInfo describes a connection without TLS as gRPC's package insecure does.
type plainInfo struct{ credentials.CommonAuthInfo }

func (plainInfo) AuthType() string { return "insecure" }
