image:
  # Built from deploy/Dockerfile, and pushed to where your nodes pull from.
  repository: slackwater
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret of yours with the keys database-url and admin-token.
secretName: slackwater

replicas: 2
# Where browsers reach the server, if that is not its Service. Executors always use the Service.
publicUrl: ""
# The namespaces in which groups may have pods. Default: the release's own.
executorNamespaces: []
# More variables for the server, such as SLACKWATER_HISTORY.
env: {}
# A Secret whose keys become variables of the server too, such as the credentials of a store.
envSecretName: ""

service:
  type: ClusterIP
  port: 7420
resources:
  requests: { cpu: 100m, memory: 128Mi }
podAnnotations: {}
nodeSelector: {}
tolerations: []
