# The broker's own role. One service account may take it, and it may only assume the member roles.

locals {
  pod_identity = var.pod_identity_cluster_arn != null
  issuer       = try(split(":oidc-provider/", var.oidc_provider_arn)[1], "")
  trusted = local.pod_identity ? {
    "aws:RequestTag/eks-cluster-arn"            = var.pod_identity_cluster_arn
    "aws:RequestTag/kubernetes-namespace"       = var.namespace
    "aws:RequestTag/kubernetes-service-account" = var.service_account
    } : {
    "${local.issuer}:aud" = "sts.amazonaws.com"
    "${local.issuer}:sub" = "system:serviceaccount:${var.namespace}:${var.service_account}"
  }
}

data "aws_iam_policy_document" "trust" {
  statement {
    actions = local.pod_identity ? ["sts:AssumeRole", "sts:TagSession"] : ["sts:AssumeRoleWithWebIdentity"]
    principals {
      type        = local.pod_identity ? "Service" : "Federated"
      identifiers = [local.pod_identity ? "pods.eks.amazonaws.com" : var.oidc_provider_arn]
    }
    dynamic "condition" {
      for_each = local.trusted
      content {
        test     = "StringEquals"
        variable = condition.key
        values   = [condition.value]
      }
    }
  }
  lifecycle {
    precondition {
      condition     = local.pod_identity == (var.oidc_provider_arn == null)
      error_message = "Set either oidc_provider_arn (IRSA) or pod_identity_cluster_arn."
    }
  }
}

data "aws_iam_policy_document" "assume" {
  statement {
    sid       = "AssumeRoles"
    actions   = local.pod_identity ? ["sts:AssumeRole", "sts:TagSession"] : ["sts:AssumeRole"]
    resources = var.member_role_arns
    dynamic "condition" {
      for_each = var.organization_id == null ? [] : [var.organization_id]
      content {
        test     = "StringEquals"
        variable = "aws:ResourceOrgID"
        values   = [condition.value]
      }
    }
  }
}

resource "aws_iam_role" "this" {
  name                 = var.name
  description          = "The identity of the tgbroker server"
  assume_role_policy   = data.aws_iam_policy_document.trust.json
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
}

resource "aws_iam_role_policy" "assume" {
  name   = "assume"
  role   = aws_iam_role.this.id
  policy = data.aws_iam_policy_document.assume.json
}

output "role_arn" {
  description = "For the member roles' broker_role_arn, and for the chart's aws.roleArn or the Pod Identity association."
  value       = aws_iam_role.this.arn
}
