package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseYAML returns the root of the file's one document.
func parseYAML(path string, text []byte) (*yaml.Node, error) {
	roots, err := parseDocuments(text)
	switch {
	case err != nil:
		return nil, explainSyntax(path, text, err)
	case len(roots) == 0:
		return nil, fmt.Errorf("%s:1: the file is empty: it needs accounts, identities, grants, and tls or plaintext", path)
	case len(roots) > 1:
		return nil, fmt.Errorf("%s:%d: a second YAML document starts here: remove the --- and join the two", path, roots[1].Line)
	}
	return roots[0].Content[0], nil
}

// parseDocuments leaves out the empty document that a stray --- makes.
func parseDocuments(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			documents = append(documents, document)
		}
	}
}

var (
	libraryPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	// noBreakSpace finds one outside a comment. They come with text copied from a web page.
	noBreakSpace = regexp.MustCompile(`(?m)^[^#\n]*\x{a0}`)
)

func explainSyntax(path string, text []byte, err error) error {
	number, line := faultyLine(text)
	problem := libraryPrefix.ReplaceAllString(err.Error(), "")
	fix := "check the indentation, and put quotes around a value that has * { } [ ] or a colon and a space"
	switch indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]; {
	case strings.Contains(problem, "unknown anchor"):
		// The library quotes the name, which may be a secret that starts with *.
		problem, fix = "a value starts with * but names no anchor", "put quotes around it, or define the anchor above"
	case strings.Contains(problem, "UTF-8") || strings.Contains(problem, "control characters"):
		fix = "save the file as UTF-8 text"
	case strings.Contains(indent, "\t"):
		fix = "indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		fix = "remove the Markdown fence"
	default:
		if at := noBreakSpace.FindIndex(text); at != nil {
			// It turns a key into plain text, so the library stumbles only on a later line.
			if earlier := 1 + bytes.Count(text[:at[1]], []byte("\n")); earlier <= number {
				number, fix = earlier, "replace the no-break space (U+00A0) with an ordinary one"
			}
		}
	}
	return fmt.Errorf("%s:%d: not valid YAML (%s): %s", path, number, problem, fix)
}

// faultyLine finds the first line at which the text fails as the whole does. The
// library's own number is that of the enclosing block, or missing.
func faultyLine(text []byte) (number int, line string) {
	// After a blank first line, the library words a fault alike wherever the text ends.
	lines := slices.Collect(strings.Lines("\n" + string(text)))
	failure := func(last int) string {
		_, err := parseDocuments([]byte(strings.Join(lines[:last+1], "")))
		return fmt.Sprint(err)
	}
	last := len(lines) - 1
	whole := failure(last)
	number = sort.Search(last, func(n int) bool { return failure(n) == whole })
	return max(number, 1), lines[number]
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
