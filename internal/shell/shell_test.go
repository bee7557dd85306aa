package shell_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/shell"
)

func TestAShellGetsTheWordsUnchanged(t *testing.T) {
	words := []string{"plain", "", "two words", "it's", `"$HOME"`, "`id`", "a;b|c&d", "*", "~", "#", "line\nbreak", `back\slash`, "a=b", "{a,b}"}
	output, err := exec.Command("sh", "-c", shell.Command(append([]string{"printf", "<%s>"}, words...)...)).Output()
	if want := "<" + strings.Join(words, "><") + ">"; err != nil || string(output) != want {
		t.Errorf("got %q and %v, want %q", output, err, want)
	}
}
