"""A sidecar that reads Kafka and pushes records to an app."""
