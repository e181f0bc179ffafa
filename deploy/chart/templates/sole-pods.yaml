{{- if .Values.admissionPolicy.enabled }}
# Kubernetes replaces the pods of an unreachable node whether or not they still run. This refuses
# that for a pod that may be the only copy, and picket's controller then decides. It matches
# only the taint manager, and never a person, a drain or a rollout.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: picket-sole-pods
  labels:
    app.kubernetes.io/name: picket
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
  matchConditions:
    # The second is every controller's name where they have no accounts of their own.
    - name: taint-manager
      expression: request.userInfo.username in ['system:serviceaccount:kube-system:node-controller', 'system:kube-controller-manager']
    - name: eviction
      expression: >-
        oldObject.?status.?conditions.orValue([]).exists(c,
        c.type == 'DisruptionTarget' && c.status == 'True' && c.?reason.orValue('') == 'DeletionByTaintManager')
  variables:
    - name: sole
      expression: >-
        oldObject.status.conditions.exists(c, c.type == 'picket.dev/Sole' && c.status == 'True') ||
        oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion == 'batch/v1' && o.kind == 'Job' && o.?controller.orValue(false))
    - name: critical
      expression: oldObject.spec.?priorityClassName.orValue('') in ['system-cluster-critical', 'system-node-critical']
    - name: ended
      expression: has(oldObject.metadata.deletionTimestamp) || oldObject.status.?phase.orValue('') in ['Succeeded', 'Failed']
  validations:
    - expression: "!variables.sole || variables.critical || variables.ended"
      message: this pod may be the only copy and still run, so picket's controller decides on its eviction
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: picket-sole-pods
  labels:
    app.kubernetes.io/name: picket
spec:
  policyName: picket-sole-pods
  validationActions: [Deny]
{{- end }}
