# picket: kubectl apply -f deploy/picket.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: picket-system
  labels:
    app.kubernetes.io/name: picket
    # The agent stops other pods through the host's cgroups.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: picket
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
data:
  # See docs/configuration.md. Try a change first with: picket config check FILE
  config.yaml: |
    profile: default
    dryRun: false
---
# The controller puts a key into this Secret when it is empty.
apiVersion: v1
kind: Secret
metadata:
  name: picket-gossip
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-controller
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
---
# The agent reads its own Node and that Node's pods, and writes only Leases in
# picket-system and Events.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-agent
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-agent
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-agent}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: picket-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [picket-gossip]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-agent}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: picket-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-agent
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-agent
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-agent}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: picket-system}
---
# Both parts look up the apiservers' own addresses, and record Events on Nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket
  namespace: default
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket
  namespace: default
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: picket-system}
  - {kind: ServiceAccount, name: picket-controller, namespace: picket-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-controller
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-controller
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-controller}
subjects:
  - {kind: ServiceAccount, name: picket-controller, namespace: picket-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-controller
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [picket-gossip]
    verbs: [list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-controller
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-controller}
subjects:
  - {kind: ServiceAccount, name: picket-controller, namespace: picket-system}
---
# Without this, a permit would queue behind ordinary workloads on a busy API.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: picket
  labels:
    app.kubernetes.io/name: picket
spec:
  priorityLevelConfiguration: {name: node-high}
  matchingPrecedence: 450
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: picket-agent, namespace: picket-system}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [picket-system, kube-node-lease]
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: picket-controller, namespace: picket-system}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: picket
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: picket
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: picket-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true
      # An agent disarms in a moment. It stays longer only for nodes that need its grants.
      terminationGracePeriodSeconds: 150
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: picket.dev/picket:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --node=$(NODE_NAME)
            - --address=$(HOST_IP)
            - --pod-uid=$(POD_UID)
            - --host-root=/proc/1/root
            - --config=/etc/picket/config.yaml
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          ports:
            - {name: metrics, containerPort: 9958}
          # There is no liveness probe: the guard replaces a hung agent far sooner.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          # There is no CPU limit: a throttled agent would miss its heartbeats.
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/picket, readOnly: true}
            - {name: state, mountPath: /var/lib/picket}
            - {name: run, mountPath: /run/picket}
      volumes:
        - name: config
          configMap: {name: picket}
        - name: state
          hostPath: {path: /var/lib/picket, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/picket, type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: picket-controller
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: controller
spec:
  # Any one replica can release pods. The host port keeps them on different nodes.
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: picket
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: picket
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: picket-controller
      priorityClassName: system-cluster-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
        # Only a controller removes this taint, so one must be able to start under it.
        - {key: picket.dev/isolated, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: picket
              app.kubernetes.io/component: controller
      containers:
        - name: controller
          image: picket.dev/picket:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --config=/etc/picket/config.yaml
          ports:
            - {name: metrics, containerPort: 9959, hostPort: 9959}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/picket, readOnly: true}
      volumes:
        - name: config
          configMap: {name: picket}
