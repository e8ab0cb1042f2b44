apiVersion: 1
providers:
  - name: troupe
    type: file
    options:
      path: $TROUPE_DASHBOARDS
