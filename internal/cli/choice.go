package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value *T
	words []string
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return strings.Join(c.words, "|") }

func (c choice[T]) Set(word string) error {
	word = strings.ToLower(word)
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("want one of %s", strings.Join(c.words, ", "))
	}
	*c.value = T(word)
	return nil
}

// addChoice adds a flag, with completion, whose default is what value holds now.
func addChoice[T ~string](cmd *cobra.Command, value *T, name, shorthand, usage string, allowed ...T) {
	flag := choice[T]{value: value}
	for _, word := range allowed {
		flag.words = append(flag.words, string(word))
	}
	cmd.Flags().VarP(flag, name, shorthand, usage)
	completeFlag(cmd, name, flag.words...)
}
