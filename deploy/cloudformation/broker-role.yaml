AWSTemplateFormatVersion: "2010-09-09"
Description: The tgbroker server's own role. One service account may take it, and it may only assume the member roles.

Parameters:
  RoleName:
    Type: String
    Default: tgbroker-server
  MemberRoleArns:
    Type: CommaDelimitedList
    Description: The roles that the broker may assume.
    Default: "arn:*:iam::*:role/tgbroker"
  OrganizationId:
    Type: String
    Description: If set, only roles in this organization may be assumed.
    Default: ""
  OidcIssuer:
    Type: String
    Description: For IRSA, the issuer of the broker's cluster, without https://.
    Default: ""
    AllowedPattern: "[\\w./-]*"
  PodIdentityClusterArn:
    Type: String
    Description: For EKS Pod Identity, the broker's cluster.
    Default: ""
  Namespace:
    Type: String
    Default: tgbroker
    AllowedPattern: "[a-z0-9-]+"
  ServiceAccount:
    Type: String
    Default: tgbroker
    AllowedPattern: "[a-z0-9.-]+"

Rules:
  OneIdentity:
    Assertions:
      - AssertDescription: Set either OidcIssuer (IRSA) or PodIdentityClusterArn.
        Assert: !Or
          - !And [!Equals [!Ref OidcIssuer, ""], !Not [!Equals [!Ref PodIdentityClusterArn, ""]]]
          - !And [!Equals [!Ref PodIdentityClusterArn, ""], !Not [!Equals [!Ref OidcIssuer, ""]]]

Conditions:
  UsesIRSA: !Equals [!Ref PodIdentityClusterArn, ""]
  AnyOrganization: !Equals [!Ref OrganizationId, ""]

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Ref RoleName
      Description: The identity of the tgbroker server
      AssumeRolePolicyDocument: !If
        - UsesIRSA
        # As text, because only there can a condition's key hold a parameter.
        - !Sub |
          {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": {"Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcIssuer}"},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {
              "${OidcIssuer}:aud": "sts.amazonaws.com",
              "${OidcIssuer}:sub": "system:serviceaccount:${Namespace}:${ServiceAccount}"}}}]}
        - Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal: {Service: pods.eks.amazonaws.com}
              Action: [sts:AssumeRole, sts:TagSession]
              Condition:
                StringEquals:
                  aws:RequestTag/eks-cluster-arn: !Ref PodIdentityClusterArn
                  aws:RequestTag/kubernetes-namespace: !Ref Namespace
                  aws:RequestTag/kubernetes-service-account: !Ref ServiceAccount
      Policies:
        - PolicyName: assume
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: AssumeRoles
                Effect: Allow
                Action: !If [UsesIRSA, [sts:AssumeRole], [sts:AssumeRole, sts:TagSession]]
                Resource: !Ref MemberRoleArns
                Condition: !If
                  - AnyOrganization
                  - !Ref AWS::NoValue
                  - StringEquals: {aws:ResourceOrgID: !Ref OrganizationId}

Outputs:
  RoleArn:
    Description: For the member roles' BrokerRoleArn, and for the chart's aws.roleArn or the Pod Identity association.
    Value: !GetAtt Role.Arn
