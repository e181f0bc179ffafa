version: 1
profile: default
term: 5s
margin: 1s
heartbeat: 500ms
suspectAfter: 1.5s
renewal: 10s
grace: 10s
dryRun: false
twoNodes: false
defaultMode: fence
rules: []
gossipPort: 7958
metricsPort: 9958
controllerPort: 9959
runtimeSocket: ""
apiServers: []
watchdog: {}
requests:
  maxUnavailable: 20%
  timeout: 1m0s
  allowReboot: true
  etcd:
    external: true
    endpoint: "http://[::1]:12379"
    caFile: "/ca"
    certFile: "/cert"
    keyFile: "/my key"
link:
  namespaces: ["jobs", "null", "123"]
  selector: "!local"
  term: 30s
  margin: 5s
  port: 7003
  multiKueue:
    namespace: "kueue"
    origin: "true"
    workerLostTimeout: 2m0s
  partitions:
    - name: "east"
      kubeconfig: "/east"
      nodes: "picket.dev/partition=east"
    - name: "west"
      kubeconfig: "/west"
      nodes: "zone in (a,b)"
