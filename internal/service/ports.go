package service

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
)

// failOnOtherPorts fails each of these targets whose port was left out although
// its id is there on others. AWS would answer with success, and remove nothing.
func (s *sheet) failOnOtherPorts(group model.Group, indexes []int, how string, ports map[model.TargetID][]model.Port) {
	for _, i := range indexes {
		if asked := s.Targets[i]; asked.Port == 0 && len(ports[asked.ID]) > 0 {
			s.results[i] = model.FailedResult(s.resolved(group, i), model.Errorf(model.InvalidRequest,
				"the port of %s was left out, which means the group's port %d, but %s only on port %s: name the port", asked.ID, group.Port, how, portList(ports[asked.ID])))
		}
	}
}

func portsOf(targets iter.Seq[model.Target]) map[model.TargetID][]model.Port {
	ports := map[model.TargetID][]model.Port{}
	for target := range targets {
		ports[target.ID] = append(ports[target.ID], target.Port)
	}
	return ports
}

func recordsWhere(records map[model.Target]model.Record, matches func(model.Record) bool) iter.Seq[model.Target] {
	maps.DeleteFunc(records, func(_ model.Target, r model.Record) bool { return !matches(r) })
	return maps.Keys(records)
}

func registered(view groups.View) iter.Seq[model.Target] {
	return func(yield func(model.Target) bool) {
		for target := range view.Targets {
			if view.Has(target) && !yield(target) {
				return
			}
		}
	}
}

func portList(ports []model.Port) string {
	var texts []string
	for _, port := range slices.Sorted(slices.Values(ports)) {
		texts = append(texts, strconv.Itoa(int(port)))
	}
	return model.Clip(strings.Join(texts, ", "), 200)
}
