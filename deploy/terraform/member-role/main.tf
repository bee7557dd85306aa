# The role that the broker assumes in an account with target groups.

data "aws_iam_policy_document" "trust" {
  statement {
    sid     = "Broker"
    actions = ["sts:AssumeRole"]
    principals {
      type        = "AWS"
      identifiers = [var.broker_role_arn]
    }
    dynamic "condition" {
      for_each = nonsensitive(sensitive(var.external_id == null)) ? [] : ["sts:ExternalId"]
      content {
        test     = "StringEquals"
        variable = condition.value
        values   = [var.external_id]
      }
    }
  }
  dynamic "statement" {
    for_each = var.pod_identity ? ["PodIdentityTags"] : []
    content {
      sid     = statement.value
      actions = ["sts:TagSession"]
      principals {
        type        = "AWS"
        identifiers = [var.broker_role_arn]
      }
    }
  }
}

data "aws_iam_policy_document" "targets" {
  statement {
    sid       = "Write"
    actions   = ["elasticloadbalancing:RegisterTargets", "elasticloadbalancing:DeregisterTargets"]
    resources = var.target_group_arns
    dynamic "condition" {
      for_each = var.target_group_tags
      content {
        test     = "StringEquals"
        variable = "aws:ResourceTag/${condition.key}"
        values   = [condition.value]
      }
    }
  }
  # AWS allows no narrower resource for the reads.
  statement {
    sid       = "Read"
    resources = ["*"]
    actions = concat([
      "ec2:DescribeSubnets",
      "elasticloadbalancing:DescribeTags",
      "elasticloadbalancing:DescribeTargetGroups",
      "elasticloadbalancing:DescribeTargetHealth",
      "sts:DecodeAuthorizationMessage",
      ], !var.diagnose ? [] : [
      "ec2:DescribeNetworkInterfaces",
      "ec2:DescribeSecurityGroupRules",
      "ec2:GetManagedPrefixListEntries",
      "elasticloadbalancing:DescribeLoadBalancers",
      "elasticloadbalancing:DescribeTargetGroupAttributes",
    ])
  }
}

resource "aws_iam_role" "this" {
  name                 = var.name
  description          = "Lets tgbroker register and deregister load-balancer targets"
  assume_role_policy   = data.aws_iam_policy_document.trust.json
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
}

resource "aws_iam_role_policy" "targets" {
  count  = var.manage_targets ? 1 : 0
  name   = "targets"
  role   = aws_iam_role.this.id
  policy = data.aws_iam_policy_document.targets.json
}

output "role_arn" {
  description = "For the broker's accounts[].roleArn."
  value       = aws_iam_role.this.arn
}
