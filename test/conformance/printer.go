package main

import (
	"fmt"
	"io"
	"net/url"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/tgbroker/tgbroker/internal/model"
)

// printer writes all of the program's output. AWS quotes parts of a request in some
// errors, so it removes every secret that it has been told of. It is safe for concurrent use.
type printer struct {
	to io.Writer

	mu      sync.Mutex
	secrets map[model.Secret]bool
}

func (p *printer) hide(secrets ...model.Secret) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.secrets == nil {
		p.secrets = map[model.Secret]bool{}
	}
	for _, secret := range secrets {
		p.secrets[secret] = true
		p.secrets[model.Secret(url.QueryEscape(string(secret)))] = true
	}
}

func (p *printer) hideCredentials(keys aws.Credentials) {
	p.hide(model.Secret(keys.SecretAccessKey), model.Secret(keys.SessionToken))
}

// printf writes one line. It ignores a failure to write, which must not stop the removal.
func (p *printer) printf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	line := fmt.Sprintf(format, args...)
	for secret := range p.secrets {
		line = model.Redact(line, secret)
	}
	fmt.Fprintln(p.to, line)
}
