image: billing:1.0

sidecar:
  brokers: kafka:9092
  group: billing
  topics: [payments, marketing]
  target: http://127.0.0.1:8080/events
