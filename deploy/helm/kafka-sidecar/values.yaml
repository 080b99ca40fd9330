# Under `target`, `settings`, `kafka` and `routes`, any value can be a Secret reference:
# {secret: NAME, key: KEY}. Passwords, client secrets and signing secrets must be.

# -- The bootstrap servers, as `host:port,host:port`. Required.
brokers: ""
# -- The consumer group ID. Required, unless only the outbox relay runs.
group: ""
# -- The source topics by priority tier, highest first. A tier is a topic, a pattern or a list of them:
# [payments, [logins, resets], cdc.*]. Required.
topics: []
# -- The URL that receives records, such as http://127.0.0.1:8080/events. Required, unless only the outbox relay runs.
target: ""

# -- Any other setting, in camel case: `retryDelays: [5s, 2m]` is SIDECAR_RETRY_DELAYS=5s,2m.
# `headers` is a map, and `statusMap` can be one: {422: failed}. Quote "off", which YAML would read as false.
settings: {}
# -- librdkafka properties, by their librdkafka names: `security.protocol: SASL_SSL`.
kafka: {}
# -- Routes by name, with their fields in camel case: `bank: {types: [bank.*], target: ..., rate: 50/s}`.
routes: {}
# -- Secrets to mount as files, each at /secrets/NAME/KEY.
secretFiles: []
# -- Extra environment variables, such as OTEL_EXPORTER_OTLP_ENDPOINT: a literal, {secret: NAME, key: KEY} or {field: metadata.name}.
# They are defined first, so a setting can reference one as $(NAME).
env: {}

image:
  # -- The repository of the image that deploy/Dockerfile builds.
  repository: kafka-sidecar
  # -- Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# -- The buffer size derives from the memory limit. 160Mi is the lowest limit tested under load.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 256Mi}

securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

# -- Extra mounts, such as plugin code or the directory of the app's Unix socket. The pod must define the volumes.
volumeMounts: []
# -- The port of the status page, the metrics and the probes.
port: 8479
# -- A native sidecar goes under `initContainers`. Set false for an ordinary container.
native: true
# -- Adds a readiness probe. The pod then becomes a Service endpoint only after the sidecar has connected to Kafka.
readinessProbe: false
# -- The timeout for in-flight requests at shutdown.
drainSeconds: 20
# -- The part of the termination grace period that is left for the app's shutdown, after the sidecar has exited.
appStopSeconds: 10

# The Deployment that this chart creates when it is installed standalone.
app:
  # -- Leave it empty to run the sidecar alone, for a Python handler or a target outside the pod.
  image: ""
  # -- Any other fields of the app's container: args, env, resources, probes.
  container: {}
  # -- Ignored if KEDA is enabled.
  replicas: 1
  podAnnotations: {}

# -- Any other fields of the pods that this chart creates: serviceAccountName, imagePullSecrets, volumes, affinity.
pod: {}

outbox:
  # -- Runs the outbox relay, in a separate Deployment.
  enabled: false
  # -- The PostgreSQL URL, as {secret: NAME, key: KEY}.
  url: {}
  # -- The leader publishes; the other replicas are standbys.
  replicas: 2
  # -- Relay settings: `lease` is SIDECAR_OUTBOX_LEASE.
  settings: {}
  # -- Overrides properties of `kafka`, so that the relay can authenticate as another Kafka user.
  kafka: {}
  # -- Replaces `secretFiles`, if not empty.
  secretFiles: []
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 192Mi}

podMonitor:
  enabled: false
  # -- kube-prometheus-stack selects `release: ITS_RELEASE_NAME`.
  labels: {}
  # -- The labels of the pods that run the sidecar. Defaults to app.kubernetes.io/instance: RELEASE.
  selector: {}
  interval: 30s

alerts:
  # -- Creates a PrometheusRule. The rules cover every group, so enable it in one release for each Prometheus.
  enabled: false
  labels: {}

keda:
  # -- Scales on the consumer lag of the source topics. Records in internal topics are not counted.
  enabled: false
  # -- The Deployment to scale. Defaults to the one that `app.image` creates, or else to the release name.
  deployment: ""
  # -- At least 1: with no pod, due retries would never be sent.
  minReplicas: 1
  maxReplicas: 10
  # -- Target lag per pod. Keep it above two seconds of a pod's throughput: delivered records are lag until committed.
  lagThreshold: 5000
  # -- Extra metadata for each Kafka trigger, such as `tls: enable`. `bootstrapServers` defaults to `brokers`,
  # with the release's namespace appended to a host name that has no dot.
  metadata: {}
  # -- The TriggerAuthentication with KEDA's credentials, as {name: NAME}.
  authenticationRef: {}

strimzi:
  # -- The name of the Kafka resource. Required for topics and users.
  cluster: ""
  # -- The namespace that the Strimzi operators watch. Defaults to the release's.
  namespace: ""
  apiVersion: kafka.strimzi.io/v1
  topics:
    # -- Creates a KafkaTopic for each internal topic. `helm uninstall` keeps them.
    # `settings.internalPartitions` sets their partition count.
    enabled: false
    replicas: 3
    # -- Added to each topic's configuration.
    config: {}
  user:
    # -- Creates a KafkaUser with the ACLs that the sidecar requires, and another for the outbox relay.
    enabled: false
    # -- Also creates a KafkaUser for people who run `sidecar dead`, `find`, `pause` and the other group commands.
    operator: false
    # -- Topics that have left `topics`. They need their ACLs until their pending records are delivered.
    removedTopics: []
    # -- tls, tls-external or scram-sha-512.
    authentication: tls
