# Built from deploy/Dockerfile, and pushed where the cluster can pull it.
image: tenon:0.1.0

# A secret with the key `token`.
tokenSecret: tenon-token
# A secret with `tls.crt`, `tls.key` and `ca.crt`. The certificate must name the service, which has the release's name.
tlsSecret: tenon-tls

s3:
  # The places that jobs may read and write, such as s3://bucket/data.
  prefixes: []
  # A secret whose keys are AWS_* variables.
  secret: ""

coordinator:
  # Holds the journal, and the data root: cluster: paths, uploads, and outputs on their way to clients.
  storage: 50Gi
  storageClass: ""
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}

workers:
  replicas: 3
  # Shuffle and spill files.
  scratch: 100Gi
  allowReducers: false
  # How long a stopped worker may go on serving its shuffle files.
  drainSeconds: 600
  # A worker takes its threads and its memory budget from the limits.
  resources:
    limits: {cpu: "4", memory: 8Gi}
