package keeper

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// The PEM files in a Set's directory.
const (
	CAFile         = "ca.pem"
	ClientCertFile = "client.pem"
	ClientKeyFile  = "client-key.pem"
	ServerCertFile = "server.pem"
	ServerKeyFile  = "server-key.pem"
)

func writeCertificates(dir string) error {
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "brokertest CA"},
		IsCA:    true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign,
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	write := func(name, kind string, der []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	sign := func(name string, cert *x509.Certificate, key *ecdsa.PrivateKey) ([]byte, error) {
		cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
		der, err := x509.CreateCertificate(rand.Reader, cert, ca, key.Public(), caKey)
		if err != nil {
			return nil, err
		}
		return der, write(name, "CERTIFICATE", der)
	}
	issue := func(certName, keyName string, cert *x509.Certificate) error {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return err
		}
		cert.KeyUsage = x509.KeyUsageDigitalSignature
		if _, err := sign(certName, cert, key); err != nil {
			return err
		}
		der, err := x509.MarshalPKCS8PrivateKey(key)
		if err != nil {
			return err
		}
		return write(keyName, "PRIVATE KEY", der)
	}

	der, err := sign(CAFile, ca, caKey)
	if err != nil {
		return err
	}
	if ca, err = x509.ParseCertificate(der); err != nil {
		return err
	}
	return errors.Join(
		issue(ServerCertFile, ServerKeyFile, &x509.Certificate{
			Subject:     pkix.Name{CommonName: "localhost"},
			DNSNames:    []string{"localhost"},
			IPAddresses: []net.IP{net.ParseIP(Host)},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}),
		issue(ClientCertFile, ClientKeyFile, &x509.Certificate{
			Subject:     pkix.Name{CommonName: CertUser},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}),
	)
}
