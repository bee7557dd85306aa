package metrics

import "sync"

// otherLabel stands for every value beyond a labelSet's bounds.
const otherLabel = "other"

// labelSet bounds a label whose values callers choose. Values known to be real
// have room of their own, so that invented ones cannot crowd them out.
type labelSet[V ~string] struct {
	maxUnproven, maxProven int

	mu               sync.Mutex
	named            map[V]bool
	unproven, proven int
}

func newLabelSet[V ~string](maxUnproven, maxProven int) *labelSet[V] {
	return &labelSet[V]{maxUnproven: maxUnproven, maxProven: maxProven, named: map[V]bool{}}
}

func (s *labelSet[V]) label(value V, exists bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.named[value]:
	case exists && s.proven < s.maxProven:
		s.proven++
	case !exists && s.unproven < s.maxUnproven:
		s.unproven++
	default:
		return otherLabel
	}
	s.named[value] = true
	return string(value)
}
