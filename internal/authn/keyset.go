package authn

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// keySet is an issuer's public keys at one moment. It is never modified, so a
// change of keys is a change of pointer.
type keySet struct{ keys []jose.JSONWebKey }

// CheckJWKS says whether a document can serve as Issuer.JWKS. Its errors do not quote it.
func CheckJWKS(document []byte) error {
	_, err := parseKeySet(document)
	return err
}

// parseKeySet skips the keys that it cannot use, so that an issuer may publish
// a new kind of key beside the old.
func parseKeySet(document []byte) (*keySet, error) {
	var jwks struct {
		Keys []json.RawMessage `json:"keys"`
	}
	err := json.Unmarshal(document, &jwks)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("it is not a JSON Web Key Set: line %d is not valid JSON, which allows no comment or trailing comma",
			1+bytes.Count(document[:max(0, syntax.Offset-1)], []byte("\n")))
	}
	if err != nil || jwks.Keys == nil {
		return nil, errors.New(`it is not a JSON Web Key Set: want JSON of the form {"keys": [...]}`)
	}
	set := &keySet{}
	for _, raw := range jwks.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil {
			continue
		}
		if public := key.Public(); public.Valid() && (key.Use == "" || key.Use == "sig") {
			set.keys = append(set.keys, public)
		}
	}
	if len(set.keys) == 0 {
		return nil, errors.New("it has no key to check a signature with: want an RSA, EC or Ed25519 public key")
	}
	return set, nil
}

// signed reports whether one of the keys signed the token. A key or a token
// without an id is tried against anything. A nil set has no keys.
func (s *keySet) signed(token *jwt.JSONWebToken) bool {
	header := token.Headers[0]
	return s != nil && slices.ContainsFunc(s.keys, func(key jose.JSONWebKey) bool {
		return (key.KeyID == header.KeyID || key.KeyID == "" || header.KeyID == "") &&
			(key.Algorithm == "" || key.Algorithm == header.Algorithm) &&
			token.Claims(key.Key) == nil
	})
}

func (s *keySet) has(keyID string) bool {
	return s != nil && keyID != "" && slices.ContainsFunc(s.keys, func(key jose.JSONWebKey) bool { return key.KeyID == keyID })
}
