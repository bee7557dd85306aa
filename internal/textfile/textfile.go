// Package textfile reads the small text files that people hand to the broker
// (configuration, tokens, PEM) however their editor or shell saved them.
//
// No error quotes a file's content, since it may be a secret.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"

	"github.com/tgbroker/tgbroker/internal/model"
)

// MaxBytes is the size of the largest file that Read accepts.
const MaxBytes = 8 << 20

const (
	markUTF8    = "\xef\xbb\xbf"
	markUTF16LE = "\xff\xfe"
	markUTF16BE = "\xfe\xff"
)

// Decode returns the text without a byte order mark and with LF line ends.
// UTF-16 is converted to UTF-8 if it has a mark. Other bytes pass unchanged, so
// a stray accent beside a PEM block does no harm.
func Decode(raw []byte) ([]byte, error) {
	text, err := raw, error(nil)
	if rest, ok := bytes.CutPrefix(raw, []byte(markUTF16LE)); ok {
		text, err = fromUTF16(rest, binary.LittleEndian)
	} else if rest, ok := bytes.CutPrefix(raw, []byte(markUTF16BE)); ok {
		text, err = fromUTF16(rest, binary.BigEndian)
	}
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it has NUL bytes, so it is binary, UTF-32, or UTF-16 with no byte order mark: save it as UTF-8 text")
	}
	text = bytes.TrimPrefix(text, []byte(markUTF8))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
}

func fromUTF16(raw []byte, order binary.ByteOrder) ([]byte, error) {
	if len(raw)%2 != 0 {
		return nil, errors.New("it starts as UTF-16 but ends in half a character: save it again as UTF-8 text")
	}
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16(raw[2*i:])
	}
	return []byte(string(utf16.Decode(units))), nil
}

// Read returns a file's decoded text. Every error names the file.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxBytes {
		return nil, fmt.Errorf("%s is over %d MiB: check that it is the right file", path, MaxBytes>>20)
	}
	text, err := Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return text, nil
}

// ReadSecret returns a file's text without the white space around it. A file
// with nothing else is an error.
func ReadSecret(path string) (model.Secret, error) {
	text, err := Read(path)
	if err != nil {
		return "", err
	}
	secret := model.Secret(bytes.TrimSpace(text))
	if secret == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return secret, nil
}
