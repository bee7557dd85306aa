# Helm installs this only if the cluster has no such CRD. Unknown fields are kept, so that the controller can report them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: targetgroupbindings.elbv2.k8s.aws
spec:
  group: elbv2.k8s.aws
  names: {kind: TargetGroupBinding, listKind: TargetGroupBindingList, plural: targetgroupbindings, singular: targetgroupbinding}
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Service, type: string, jsonPath: .spec.serviceRef.name}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: Keeps a Service's pods or nodes registered in an AWS target group.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [serviceRef]
              x-kubernetes-preserve-unknown-fields: true
              properties:
                targetGroupARN: {type: string, description: The group. Give this or targetGroupName.}
                targetGroupName: {type: string, description: The group's name. The annotations tgbroker/account and tgbroker/region say where.}
                serviceRef:
                  type: object
                  description: A Service of this namespace, and the name or number of one of its ports.
                  required: [name, port]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name: {type: string}
                    port: {x-kubernetes-int-or-string: true}
                targetType: {type: string, enum: [ip, instance], description: Checked against the group.}
                ipAddressType: {type: string, enum: [ipv4, ipv6], description: Checked against the group.}
                vpcID: {type: string, description: Checked against the group.}
                targetGroupProtocol: {type: string, description: Checked against the group.}
                nodeSelector: {type: object, x-kubernetes-preserve-unknown-fields: true, description: A label selector for the nodes of a group of instances.}
                networking: {type: object, x-kubernetes-preserve-unknown-fields: true, description: The ingress rules that the targets need.}
                multiClusterTargetGroup: {type: boolean, description: Always in effect.}
                iamRoleArnToAssume: {type: string, description: Not used. The broker decides the role.}
                assumeRoleExternalId: {type: string, description: Not used. The broker decides the role.}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
