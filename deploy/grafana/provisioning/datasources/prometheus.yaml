apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: $TROUPE_PROMETHEUS
    isDefault: true
    jsonData: {timeInterval: 5s}
