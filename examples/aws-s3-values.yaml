# Values for the chart: entries in AWS S3, reached through an IAM role for a service account.
# Give helm: -f examples/aws-s3-values.yaml
#
# The role must trust system:serviceaccount:warmstart:warmstart-cache, and needs the S3 actions that
# docs/guides/run-the-service.md lists. With EKS Pod Identity, leave out the annotation and make an association.
cache:
  replicas: 2
  s3: {bucket: my-bucket, prefix: my-cluster, region: us-east-1}
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/warmstart-cache
  retention: {maxSize: 500Gi}
