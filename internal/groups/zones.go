package groups

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// subnetPatience is how long writes wait for EC2, which they can do without.
	subnetPatience = time.Second
	subnetRetry    = 10 * time.Minute
	maxLessons     = 8192
)

// lessonBits are the prefix lengths to which one refusal is taken to apply. The
// first is the smallest subnet there can be, so it is certain; the rest are
// guesses that a closer lesson overrides.
func lessonBits(addr netip.Addr) []int {
	if addr.Is4() {
		return []int{28, 24, 20, 16}
	}
	return []int{64, 56}
}

type vpcKey struct {
	lane model.Lane
	id   model.VPCID
}

// vpc is what is known of which addresses lie in a VPC's subnets.
type vpc struct {
	mu sync.Mutex
	// subnets is empty if they could not be read.
	subnets []netip.Prefix
	// readDone is closed when the read that began at readAt ends. Nil means that one is due.
	readDone chan struct{}
	readAt   time.Time
	// lessons come from AWS's refusals.
	lessons map[netip.Prefix]model.Locality
}

// withZones returns the batch with the zone filled in for each address whose
// caller left it out: "all" outside the VPC's subnets, and none inside.
func (d *Directory) withZones(ctx context.Context, group model.Group, batch []model.TargetSpec) []model.TargetSpec {
	if group.Type != model.TypeIP || !slices.ContainsFunc(batch, func(t model.TargetSpec) bool { return t.Zone == "" }) {
		return batch
	}
	v := getOrAdd(d.vpcs, vpcKey{group.ARN.Lane, group.VPC})
	d.awaitSubnets(ctx, v, group)
	v.mu.Lock()
	defer v.mu.Unlock()
	placed := slices.Clone(batch)
	for i, target := range placed {
		if addr, ok := target.ID.Addr(); ok && target.Zone == "" && v.locate(addr) == model.OutsideVPC {
			placed[i].Zone = model.AllZones
		}
	}
	return placed
}

func (d *Directory) awaitSubnets(ctx context.Context, v *vpc, group model.Group) {
	v.mu.Lock()
	if v.readDone == nil || len(v.subnets) == 0 && time.Since(v.readAt) >= subnetRetry {
		done := make(chan struct{})
		v.readDone, v.readAt = done, time.Now()
		d.background.run(func(ctx context.Context) {
			defer close(done)
			subnets := d.readSubnets(ctx, group)
			v.mu.Lock()
			defer v.mu.Unlock()
			v.subnets = subnets
		})
	}
	done, patience := v.readDone, time.NewTimer(subnetPatience-time.Since(v.readAt))
	v.mu.Unlock()
	defer patience.Stop()
	select {
	case <-done:
	case <-patience.C:
	case <-ctx.Done():
	}
}

// readSubnets is outside the lane's budget, because EC2 has buckets of its own.
func (d *Directory) readSubnets(ctx context.Context, group model.Group) (ranges []netip.Prefix) {
	subnets, err := d.aws.Subnets(ctx, group.ARN.Lane, group.VPC)
	if err != nil {
		d.log.Info("cannot read a VPC's subnets; zones will be learned from AWS's refusals", "vpc", group.VPC, "error", err)
	}
	for _, subnet := range subnets {
		ranges = append(ranges, subnet.Ranges...)
	}
	return ranges
}

// locate trusts AWS's word on this very subnet first, then the subnets, then
// AWS's word on the neighbourhood. v.mu is held.
func (v *vpc) locate(addr netip.Addr) model.Locality {
	for i, bits := range lessonBits(addr) {
		if i > 0 && len(v.subnets) > 0 {
			if slices.ContainsFunc(v.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(addr) }) {
				return model.InsideVPC
			}
			return model.OutsideVPC
		}
		if locality, ok := v.lessons[netip.PrefixFrom(addr, bits).Masked()]; ok {
			return locality
		}
	}
	return model.InsideVPC
}

// learn takes a refusal over zones to heart. It returns the ids whose zone the
// broker guessed wrong and will now guess differently.
func (d *Directory) learn(group model.Group, asked, sent []model.TargetSpec, failure *model.Failure) (corrected []model.TargetID) {
	if failure.Locality == model.UnknownLocality {
		return nil
	}
	guessedWrong := func(i int) bool {
		return asked[i].Zone == "" && (sent[i].Zone == model.AllZones) != (failure.Locality == model.OutsideVPC)
	}
	v := getOrAdd(d.vpcs, vpcKey{group.ARN.Lane, group.VPC})
	v.mu.Lock()
	defer v.mu.Unlock()
	for i, target := range sent {
		addr, isIP := target.ID.Addr()
		if !isIP || !guessedWrong(i) || len(sent) > 1 && !slices.Contains(failure.Offenders, target.ID) {
			continue
		}
		if v.lessons == nil || len(v.lessons) >= maxLessons {
			v.lessons = map[netip.Prefix]model.Locality{}
		}
		for _, bits := range lessonBits(addr) {
			v.lessons[netip.PrefixFrom(addr, bits).Masked()] = failure.Locality
		}
		corrected = append(corrected, target.ID)
	}
	if len(corrected) > 0 && len(v.subnets) > 0 {
		v.subnets, v.readDone = nil, nil // They have changed since they were read.
	}
	return corrected
}
