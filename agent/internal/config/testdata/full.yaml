# Every key, at a value other than its default.
version: 1
term: 3s
profile: fast
margin: 750ms
heartbeat: 250ms
suspectAfter: 1s
renewal: 5s
grace: 6s
killAfter: 90s
dryRun: true
twoNodes: true
defaultMode: strict
rules:
  - namespaces: [monitoring, logging]
    mode: exempt
  - selector: app=cache,tier!=db
    mode: pause
gossipPort: 7000
metricsPort: 7001
controllerPort: 7002
runtimeSocket: /run/k3s/containerd/containerd.sock
apiServers:
  - api.example.com:6443
  - "[fd00::1]:6443"
watchdog:
  device: /dev/watchdog0
  timeout: 4s
