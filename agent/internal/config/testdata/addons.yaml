# Every key of the add-ons, at a value other than its default.
requests:
  maxUnavailable: 20%
  timeout: 1m
  allowReboot: true
  etcd: {external: true, endpoint: "http://[::1]:12379", caFile: /ca, certFile: /cert, keyFile: "/my key"}
link:
  namespaces: [jobs, "null", "123"]
  selector: "!local"
  term: 30s
  margin: 5s
  port: 7003
  multiKueue: {namespace: kueue, origin: "true", workerLostTimeout: 2m}
  partitions:
    - {name: east, kubeconfig: /east}
    - {name: west, kubeconfig: /west, nodes: "zone in (a,b)"}
