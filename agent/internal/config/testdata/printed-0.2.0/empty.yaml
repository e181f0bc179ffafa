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
  maxUnavailable: 1
  timeout: 10m0s
  allowReboot: false
  etcd:
    external: false
    endpoint: "https://127.0.0.1:2379"
    caFile: ""
    certFile: ""
    keyFile: ""
