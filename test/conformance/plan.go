package main

import "strings"

func printPlan(out *printer, opts options) {
	if opts.removeOnly {
		out.printf("In account %s and region %s, this removes every load balancer, target group, network interface,\n"+
			"security group, subnet, VPC and role that has the tag %s=%s.\n", opts.lane.Account, opts.lane.Region, runTag, opts.run)
		return
	}
	out.printf("In account %s and region %s, run %s creates these resources, and then removes them.", opts.lane.Account, opts.lane.Region, opts.run)
	out.printf("Each has the tag %s=%s. The run changes nothing else.\n", runTag, opts.run)
	printPlanned(out, opts.run, "A VPC, "+vpcBlock+", with no gateway", networkVPC)
	printPlanned(out, opts.run, "Subnets", opts.subnets()...)
	printPlanned(out, opts.run, "Security groups, with rules from private ranges", firewalls...)
	printPlanned(out, opts.run, "A network interface, attached to nothing", prefixInterface)
	printPlanned(out, opts.run, "Target groups, with addresses at which nothing runs (the last is created twice)", targetGroups...)
	printPlanned(out, opts.run, "Roles under "+rolePath+", which only this account can assume, and only with the run's external id", opts.roles()...)
	if opts.loadBalancer {
		printPlanned(out, opts.run, "An internal Application Load Balancer with two listeners", internalBalancer)
		out.printf("\n--load-balancer COSTS MONEY: AWS bills the load balancer by the hour. If it is the account's first,\n" +
			"AWS also creates its own role AWSServiceRoleForElasticLoadBalancing, which stays.")
	} else {
		out.printf("\nAWS charges for none of them.")
	}
	if opts.throttle {
		out.printf("--throttle THROTTLES THE ACCOUNT: for a few seconds, other tools' calls to ELB in this region may fail.")
	}
	if opts.waitForExpiry {
		out.printf("--wait-for-expiry adds about 20 minutes.")
	}
	out.printf("Some calls are meant to be denied, and CloudTrail will show them.\n")
}

func printPlanned(out *printer, run runID, what string, labels ...label) {
	var names []string
	for _, of := range labels {
		names = append(names, run.name(of))
	}
	out.printf("  %s:\n    %s", what, strings.Join(names, "\n    "))
}
