//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/tgbroker/tgbroker/test/rig"
)

// template works out a CloudFormation template's role, since moto cannot show
// the policies of one that it has made. It knows only the functions that ours use.
type template struct {
	Parameters map[string]struct {
		Type    string `yaml:"Type"`
		Default string `yaml:"Default"`
	} `yaml:"Parameters"`
	Conditions map[string]yaml.Node `yaml:"Conditions"`
	Resources  map[string]struct {
		Properties yaml.Node `yaml:"Properties"`
	} `yaml:"Resources"`

	t      *testing.T
	values map[string]string
}

// stackRole returns the role that a template makes with these KEY=VALUE parameters.
func stackRole(t *testing.T, file string, parameters ...string) role {
	tpl := template{t: t, values: map[string]string{"AWS::Partition": "aws", "AWS::AccountId": "123456789012"}}
	rig.Must(t, yaml.Unmarshal([]byte(rig.ProjectFile(t, "deploy/cloudformation/"+file)), &tpl))
	for name, parameter := range tpl.Parameters {
		tpl.values[name] = parameter.Default
	}
	for _, parameter := range parameters {
		name, value, _ := strings.Cut(parameter, "=")
		tpl.value(name)
		tpl.values[name] = value
	}
	var made struct {
		AssumeRolePolicyDocument json.RawMessage
		Policies                 []inlinePolicy
	}
	rig.Must(t, json.Unmarshal([]byte(tpl.json(new(tpl.Resources["Role"].Properties))), &made))
	return role{AssumeRolePolicyDocument: made.AssumeRolePolicyDocument, RolePolicyList: made.Policies}
}

func (tpl template) value(name string) string {
	value, known := tpl.values[name]
	if !known {
		tpl.t.Fatalf("the template has no parameter %s", name)
	}
	return value
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text) // A string always encodes.
	return string(encoded)
}

// json returns the node's value. It is empty for AWS::NoValue.
func (tpl template) json(node *yaml.Node) string {
	var parts []string
	switch node.Tag {
	case "!!str":
		return quoted(node.Value)
	case "!Ref":
		if node.Value == "AWS::NoValue" {
			return ""
		} else if tpl.Parameters[node.Value].Type == "CommaDelimitedList" {
			return "[" + strings.ReplaceAll(quoted(tpl.value(node.Value)), ",", `","`) + "]"
		}
		return quoted(tpl.value(node.Value))
	case "!Split":
		return "[" + strings.ReplaceAll(tpl.json(node.Content[1]), node.Content[0].Value, `","`) + "]"
	case "!Sub":
		if text := os.Expand(node.Value, tpl.value); !strings.HasPrefix(text, "{") {
			return quoted(text)
		}
		return os.Expand(node.Value, tpl.value)
	case "!If":
		if equals := tpl.Conditions[node.Content[0].Value].Content; tpl.json(equals[0]) == tpl.json(equals[1]) {
			return tpl.json(node.Content[1])
		}
		return tpl.json(node.Content[2])
	case "!!seq":
		for _, item := range node.Content {
			if value := tpl.json(item); value != "" {
				parts = append(parts, value)
			}
		}
		return "[" + strings.Join(parts, ",") + "]"
	case "!!map":
		for i := 0; i < len(node.Content); i += 2 {
			if value := tpl.json(node.Content[i+1]); value != "" {
				parts = append(parts, quoted(node.Content[i].Value)+":"+value)
			}
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	tpl.t.Fatalf("line %d of the template has %s, which this test does not know", node.Line, node.Tag)
	return ""
}
