AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  The role that tgbroker assumes in an account with target groups. As a StackSet,
  deploy it to one region only, since roles are global.

Parameters:
  BrokerRoleArn:
    Type: String
    Description: The broker's own role, which alone may assume this one.
    AllowedPattern: "arn:[a-z-]+:iam::[0-9]{12}:(role|user)/[^*]+"
  RoleName:
    Type: String
    Default: tgbroker
  ExternalId:
    Type: String
    Description: The external id that the broker must send, if any.
    Default: ""
    NoEcho: true
    AllowedPattern: "([\\w+=,.@:/-]{2,})?"
  PodIdentity:
    Type: String
    Description: Whether the broker runs under EKS Pod Identity, whose session tags pass on to this role.
    Default: "false"
    AllowedValues: ["true", "false"]
  TargetGroupArns:
    Type: CommaDelimitedList
    Description: Patterns for the groups that may be changed, as in the grants' targetGroups.
    Default: "arn:*:elasticloadbalancing:*:*:targetgroup/*"
  Diagnose:
    Type: String
    Description: Whether to allow the reads that Diagnose needs.
    Default: "true"
    AllowedValues: ["true", "false"]

Conditions:
  LacksExternalId: !Equals [!Ref ExternalId, ""]
  UsesPodIdentity: !Equals [!Ref PodIdentity, "true"]
  Diagnoses: !Equals [!Ref Diagnose, "true"]

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Ref RoleName
      Description: Lets tgbroker register and deregister load-balancer targets
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Broker
            Effect: Allow
            Principal: {AWS: !Ref BrokerRoleArn}
            Action: [sts:AssumeRole]
            Condition: !If
              - LacksExternalId
              - !Ref AWS::NoValue
              - StringEquals: {sts:ExternalId: !Ref ExternalId}
          - !If
            - UsesPodIdentity
            - Sid: PodIdentityTags
              Effect: Allow
              Principal: {AWS: !Ref BrokerRoleArn}
              Action: [sts:TagSession]
            - !Ref AWS::NoValue
      Policies:
        - PolicyName: targets
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Write
                Effect: Allow
                Action: [elasticloadbalancing:RegisterTargets, elasticloadbalancing:DeregisterTargets]
                Resource: !Ref TargetGroupArns
              # AWS allows no narrower resource for the reads.
              - Sid: Read
                Effect: Allow
                Action:
                  - ec2:DescribeSubnets
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                  - sts:DecodeAuthorizationMessage
                Resource: "*"
              - !If
                - Diagnoses
                - Sid: Diagnose
                  Effect: Allow
                  Action:
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSecurityGroupRules
                    - ec2:GetManagedPrefixListEntries
                    - elasticloadbalancing:DescribeLoadBalancers
                    - elasticloadbalancing:DescribeTargetGroupAttributes
                  Resource: "*"
                - !Ref AWS::NoValue

Outputs:
  RoleArn:
    Description: For the broker's accounts[].roleArn.
    Value: !GetAtt Role.Arn
