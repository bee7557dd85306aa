package awssim

import (
	"cmp"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

// SetOrganization puts the account in an organization, for conditions on aws:ResourceOrgID and for the claim org_id.
func (s *Sim) SetOrganization(account AccountID, organization string) {
	s.lock()
	defer s.mu.Unlock()
	s.organizations[account] = organization
}

type roleDescription struct {
	ARN  string `xml:"Arn"`
	Name string `xml:"RoleName"`
	Path string
}

func (r *Role) describe() roleDescription {
	folder, name := path.Split("/" + r.name)
	return roleDescription{r.ARN(), name, folder}
}

// namedRole returns the caller's account's role that the call names. A name is unique whatever its path.
func (s *Sim) namedRole(r *request) (*Role, *Refusal) {
	name := r.form.Get("RoleName")
	for _, role := range s.roles {
		if role.account == r.caller.account && role.partition == r.caller.partition && path.Base(role.name) == name {
			return role, nil
		}
	}
	return nil, &Refusal{http.StatusNotFound, "NoSuchEntity", "The role with name " + name + " cannot be found."}
}

func (s *Sim) createRole(r *request) (document, *Refusal) {
	if refusal := cmp.Or(nameRule.check(r.form, "RoleName"), r.form.checkRange("MaxSessionDuration", 3600, 43200)); refusal != nil {
		return nil, refusal
	}
	if existing, _ := s.namedRole(r); existing != nil {
		return nil, &Refusal{http.StatusConflict, "EntityAlreadyExists", "Role with name " + r.form.Get("RoleName") + " already exists."}
	}
	name := strings.TrimPrefix(r.form.Get("Path"), "/") + r.form.Get("RoleName")
	role := &Role{
		identity:    s.newIdentity(r.caller.partition, r.caller.account, name, true, Allow()),
		maxDuration: cmp.Or(time.Duration(r.form.number("MaxSessionDuration"))*time.Second, time.Hour),
		tags:        r.form.pairs("Tags.member"),
	}
	if err := role.setTrustPolicy(r.form.Get("AssumeRolePolicyDocument")); err != nil {
		return nil, badRequest("MalformedPolicyDocument", "%v", err)
	}
	s.roles[role.ARN()] = role
	return struct{ Role roleDescription }{role.describe()}, nil
}

// listRoles, as in AWS, leaves out the roles' tags.
func (s *Sim) listRoles(r *request) (document, *Refusal) {
	var all []roleDescription
	for _, role := range s.roles {
		if role.account == r.caller.account && strings.HasPrefix(role.describe().Path, r.form.Get("PathPrefix")) {
			all = append(all, role.describe())
		}
	}
	size := s.options.pageSize(cmp.Or(r.form.number("MaxItems"), 100))
	roles, next, ok := page(all, func(d roleDescription) string { return d.ARN }, r.form.Get("Marker"), size)
	if !ok {
		return nil, invalid("The marker is not valid")
	}
	return struct {
		Roles       []roleDescription `xml:"Roles>member"`
		IsTruncated bool
		Marker      string `xml:",omitempty"`
	}{roles, next != "", next}, nil
}

func (s *Sim) listRoleTags(r *request) (document, *Refusal) {
	role, refusal := s.namedRole(r)
	if refusal != nil {
		return nil, refusal
	}
	return struct {
		Tags []tag `xml:"Tags>member"`
	}{sortedTags(role.tags)}, nil
}

// putRolePolicy keeps one inline policy for each role.
func (s *Sim) putRolePolicy(r *request) (document, *Refusal) {
	role, refusal := s.namedRole(r)
	if refusal != nil {
		return nil, refusal
	}
	if !slices.Contains([]string{"", r.form.Get("PolicyName")}, role.policyName) {
		return nil, invalid("The simulator keeps one inline policy for each role")
	}
	policy, err := ParsePolicy(r.form.Get("PolicyDocument"))
	if err != nil {
		return nil, badRequest("MalformedPolicyDocument", "%v", err)
	}
	role.policyName, role.policy = r.form.Get("PolicyName"), policy
	return struct{}{}, nil
}

func (s *Sim) deleteRolePolicy(r *request) (document, *Refusal) {
	role, refusal := s.namedRole(r)
	if refusal != nil {
		return nil, refusal
	}
	if name := r.form.Get("PolicyName"); name != role.policyName {
		return nil, &Refusal{http.StatusNotFound, "NoSuchEntity", "The role policy with name " + name + " cannot be found."}
	}
	role.policyName, role.policy = "", Allow()
	return struct{}{}, nil
}

func (s *Sim) deleteRole(r *request) (document, *Refusal) {
	role, refusal := s.namedRole(r)
	if refusal != nil {
		return nil, refusal
	}
	if role.policyName != "" {
		return nil, &Refusal{http.StatusConflict, "DeleteConflict", "Cannot delete entity, must delete policies first."}
	}
	delete(s.roles, role.ARN())
	return struct{}{}, nil
}
