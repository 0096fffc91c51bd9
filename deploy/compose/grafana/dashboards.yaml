apiVersion: 1

providers:
  - name: tokentach
    type: file
    options:
      path: /dashboards
