package awssim

import (
	"encoding/xml"
	"fmt"
	"net/http"
)

// document is a struct that encoding/xml turns into the result of a call. It
// shares no memory that the simulator changes, so it is encoded without the lock.
type document any

// reply is what a call is answered with: a refusal, a result, or else raw bytes.
type reply struct {
	refusal *Refusal
	result  document
	raw     []byte
}

func (r reply) code() Code {
	if r.refusal != nil {
		return r.refusal.Code
	}
	return OK
}

var namespaces = map[Service]string{
	STS: "https://sts.amazonaws.com/doc/2011-06-15/",
	ELB: "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/",
	EC2: "http://ec2.amazonaws.com/doc/2016-11-15/",
	IAM: "https://iam.amazonaws.com/doc/2010-05-08/",
}

func (r reply) encode(call *request) (status int, body []byte) {
	if r.refusal != nil {
		return r.refusal.Status, encodeRefusal(call, r.refusal)
	}
	if r.result == nil {
		return http.StatusOK, r.raw
	}
	operation := call.Action.operation()
	root := xml.Name{Space: namespaces[call.Service], Local: operation + "Response"}
	if call.Service == EC2 {
		return http.StatusOK, marshal(element{root, r.result})
	}
	return http.StatusOK, marshal(element{root, struct {
		Result    element
		RequestID string `xml:"ResponseMetadata>RequestId"`
	}{element{xml.Name{Local: operation + "Result"}, r.result}, call.RequestID}})
}

func encodeRefusal(call *request, refusal *Refusal) []byte {
	if call.Service == EC2 {
		return marshal(element{xml.Name{Local: "Response"}, struct {
			Code      Code   `xml:"Errors>Error>Code"`
			Message   string `xml:"Errors>Error>Message"`
			RequestID string
		}{refusal.Code, refusal.Message, call.RequestID}})
	}
	atFault := "Sender"
	if refusal.Status >= http.StatusInternalServerError {
		atFault = "Receiver"
	}
	return marshal(element{xml.Name{Space: namespaces[call.Service], Local: "ErrorResponse"}, struct {
		Type      string `xml:"Error>Type"`
		Code      Code   `xml:"Error>Code"`
		Message   string `xml:"Error>Message"`
		RequestID string `xml:"RequestId"`
	}{atFault, refusal.Code, refusal.Message, call.RequestID}})
}

// element is a document under a name that is known only at run time.
type element struct {
	name    xml.Name
	content document
}

func (e element) MarshalXML(encoder *xml.Encoder, _ xml.StartElement) error {
	return encoder.EncodeElement(e.content, xml.StartElement{Name: e.name})
}

func marshal(root element) []byte {
	body, err := xml.Marshal(root)
	if err != nil {
		panic(fmt.Sprintf("awssim: encoding %s: %v", root.name.Local, err))
	}
	return body
}
