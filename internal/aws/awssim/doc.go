// Package awssim is an in-memory AWS that the real SDK can talk to: STS, the
// target calls of ELBv2, EC2's reads of subnets and security groups, and the calls
// that create and delete networks, groups and roles. It follows AWS's behaviour,
// awkward parts included, and knows nothing of its callers.
//
//	sim := awssim.New(awssim.Options{})
//	defer sim.Close()
//	broker := sim.AddUser(awssim.UserSpec{Account: "111111111111"})
//	role := sim.AddRole(awssim.RoleSpec{Trusts: []string{broker.ARN()}})
//	shop := sim.AddGroup(awssim.GroupSpec{Name: "shop"})
//
// Sign with broker.Keys(), and either serve sim as the http.Handler behind
// every service's endpoint, or hand the SDK sim.Client(), which needs no socket.
// Then break things, and look at what happened:
//
//	role.SetPolicy(awssim.ELBOnly().Without(awssim.DeregisterTargets))
//	sim.Inject(awssim.Fault{Match: awssim.Filter{Group: shop}, Effect: awssim.ApplyThenDrop, Times: 1})
//	shop.Targets()
//	sim.Count(awssim.Filter{Action: awssim.AssumeRole})
//
// An account exists as soon as something is put in it. Whatever names no account
// or region lives in [DefaultAccount] and [DefaultRegion]. Setup methods panic on
// a setup that AWS could not hold, since that is a mistake in the calling code.
//
// Everything is safe for concurrent use. But for a [Balancer], the simulator starts no goroutine and
// derives health, draining, expiry and late writes from time.Now when asked, so
// one that is created inside a testing/synctest bubble runs on its fake clock.
package awssim
