version: 1
profile: fast
term: 3s
margin: 750ms # 4.75s with the watchdog's timeout
heartbeat: 250ms
suspectAfter: 1s
renewal: 5s
grace: 6s
dryRun: true
twoNodes: true
defaultMode: strict
rules:
  - mode: exempt
    namespaces: ["monitoring", "logging"]
  - mode: pause
    selector: "app=cache,tier!=db"
gossipPort: 7000
metricsPort: 7001
controllerPort: 7002
runtimeSocket: "/run/k3s/containerd/containerd.sock"
apiServers: ["api.example.com:6443", "[fd00::1]:6443"]
watchdog:
  device: "/dev/watchdog0"
  timeout: 4s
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
