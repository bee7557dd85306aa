package awssim

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// oneOrMany is a string or a list of them, as IAM takes.
type oneOrMany[T ~string] []T

func (o *oneOrMany[T]) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = []byte("[" + string(text) + "]")
	}
	return json.Unmarshal(text, (*[]T)(o))
}

type jsonStatement struct {
	Sid, Effect string
	Principal   struct{ AWS oneOrMany[string] }
	Action      oneOrMany[Action]
	Resource    oneOrMany[string]
	Condition   map[string]map[string]oneOrMany[string]
}

// parseStatements refuses whatever the simulator would not enforce.
func parseStatements(text string) ([]jsonStatement, error) {
	var document struct {
		Version   string
		Statement []jsonStatement
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&document); err != nil {
		return nil, err
	}
	if document.Version != "2012-10-17" || len(document.Statement) == 0 {
		return nil, errors.New("a policy needs its version and a statement")
	}
	for _, s := range document.Statement {
		if s.Effect != "Allow" || len(s.Action) == 0 || (len(s.Resource) == 0) == (len(s.Principal.AWS) == 0) {
			return nil, fmt.Errorf("statement %q must allow some action, and have either a resource or a principal", s.Sid)
		}
	}
	return document.Statement, nil
}

// ParsePolicy reads a permission policy in IAM's JSON.
func ParsePolicy(text string) (Policy, error) {
	statements, err := parseStatements(text)
	policy := Policy{}
	for _, s := range statements {
		statement := Statement{Actions: s.Action, Resources: s.Resource, ResourceTags: map[string]string{}, ResourceTagsLike: map[string][]string{}, RequestTagsLike: map[string][]string{}}
		for operator, keys := range s.Condition {
			for key, values := range keys {
				switch tag, isTag := strings.CutPrefix(key, "aws:ResourceTag/"); {
				case isTag && operator == "StringEquals" && len(values) == 1:
					statement.ResourceTags[tag] = values[0]
				case isTag && operator == "StringLike":
					statement.ResourceTagsLike[tag] = values
				case strings.HasPrefix(key, "aws:RequestTag/") && operator == "StringLike":
					statement.RequestTagsLike[strings.TrimPrefix(key, "aws:RequestTag/")] = values
				case key == "sts:IdentityTokenAudience" && operator == "ForAllValues:StringEquals":
					statement.Audiences = values
				case key == "ec2:CreateAction" && operator == "StringEquals" && len(values) == 1:
					statement.CreateAction = values[0]
				case key == "aws:ResourceOrgID" && operator == "StringEquals" && len(values) == 1:
					statement.Organization = values[0]
				default:
					return nil, fmt.Errorf("the simulator does not know the condition %s on %s", operator, key)
				}
			}
		}
		policy = append(policy, statement)
	}
	return policy, err
}

// SetTrustPolicy replaces the role's trust with a policy in IAM's JSON, whose statements must share their principals.
func (r *Role) SetTrustPolicy(text string) error {
	r.sim.lock()
	defer r.sim.mu.Unlock()
	return r.setTrustPolicy(text)
}

func (r *Role) setTrustPolicy(text string) error {
	statements, err := parseStatements(text)
	if err != nil {
		return err
	}
	r.trusts, r.trustedTo, r.externalID = statements[0].Principal.AWS, nil, ""
	for _, s := range statements {
		r.trustedTo = append(r.trustedTo, s.Action...)
		if id := s.Condition["StringEquals"]["sts:ExternalId"]; len(id) == 1 {
			r.externalID = id[0]
		} else if s.Condition != nil {
			return fmt.Errorf("the simulator does not know the condition of statement %q", s.Sid)
		}
	}
	return nil
}
