variable "name" {
  description = "The role's name."
  type        = string
  default     = "tgbroker-server"
}

variable "member_role_arns" {
  description = "The roles that the broker may assume. By default, the role tgbroker in any account."
  type        = list(string)
  default     = ["arn:*:iam::*:role/tgbroker"]
}

variable "organization_id" {
  description = "If set, only roles in this organization may be assumed."
  type        = string
  default     = null
}

variable "oidc_provider_arn" {
  description = "For IRSA, the IAM OIDC provider of the broker's cluster."
  type        = string
  default     = null
  validation {
    condition     = var.oidc_provider_arn == null || can(regex("^arn:[a-z-]+:iam::[0-9]{12}:oidc-provider/.+$", var.oidc_provider_arn))
    error_message = "Give the provider's ARN, not the issuer's URL."
  }
}

variable "pod_identity_cluster_arn" {
  description = "For EKS Pod Identity, the broker's cluster."
  type        = string
  default     = null
}

variable "namespace" {
  description = "The broker's Kubernetes namespace."
  type        = string
  default     = "tgbroker"
}

variable "service_account" {
  description = "The broker's Kubernetes service account."
  type        = string
  default     = "tgbroker"
}

variable "permissions_boundary" {
  description = "The ARN of the role's permissions boundary, if any."
  type        = string
  default     = null
}

variable "tags" {
  description = "The role's tags."
  type        = map(string)
  default     = {}
}
