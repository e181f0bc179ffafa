apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-agent
  namespace: {{ .Release.Namespace }}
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
  # A pod whose volume only this node can use is never released.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-agent
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-agent}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-agent
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "picket.gossipSecret" . | quote }}]
    verbs: [list, watch]
  # An agent that is stopped asks whether all are.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [picket-agent]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-agent
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-agent}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: {{ .Release.Namespace }} }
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
  - {kind: ServiceAccount, name: picket-agent, namespace: {{ .Release.Namespace }} }
